import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ADAWARP_DATA"):
        pytest.skip("ADAWARP_DATA is not set")
    return Path(os.environ["ADAWARP_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_swin(tmp_path_factory):
    """The folder of a small Swin encoder with random weights."""
    from transformers import SwinConfig, SwinModel

    folder = tmp_path_factory.mktemp("swin")
    torch.manual_seed(0)
    SwinModel(SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4)).save_pretrained(folder)
    return folder
