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
