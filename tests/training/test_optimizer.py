import torch

from adawarp_monai.training.optimizer import ConvMuon, _orthogonalise


def test_a_kernel_steps_equally_along_every_direction_of_its_gradient():
    kernel, bias = torch.nn.Parameter(torch.zeros(8, 4, 3, 3)), torch.nn.Parameter(torch.zeros(8))
    gradient = torch.randn(8, 36) * torch.logspace(0, -1.5, 8)[:, None]
    kernel.grad, bias.grad = gradient.view(kernel.shape).clone(), torch.ones(8)
    ConvMuon([kernel, bias], lr=0.1, weight_decay=0).step()
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert torch.cosine_similarity(-kernel.flatten(), (left @ right).flatten(), dim=0) > 0.97
    torch.testing.assert_close(bias.detach(), torch.full((8,), -0.1))


def test_tall_empty_and_low_rank_gradients_stay_bounded():
    matrices = [
        torch.randn(96, 1) @ torch.randn(1, 864),
        torch.zeros(16, 36),
        torch.randn(128, 64),
        torch.randn(64, 90),
    ]
    for matrix, result in zip(matrices, _orthogonalise(matrices), strict=True):
        assert result.shape == matrix.shape
        assert torch.linalg.matrix_norm(result, 2) < 1.25
