"""The manual's recipe for Lightning."""

import re
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "docs" / "training-loops.md"

# Lightning gives advice on workers and loggers through warnings.
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_recipe_skips_samples_completes_the_decay_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), recipe)

    def fit(checkpoint=None):
        torch.manual_seed(0)
        saver = recipe["lightning"].pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{epoch}", save_top_k=-1
        )
        options = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
        trainer, module = (
            recipe["build_trainer"](callbacks=[saver], **options),
            recipe["Classifier"](),
        )
        trainer.fit(module, ckpt_path=checkpoint)
        assert module.sampler.progress == 1 and module.sampler.n_passes_ < 6
        assert trainer.optimizers[0].param_groups[0]["lr"] < 1e-4
        return module.layer

    expected = fit()
    assert (expected(recipe["X"].float() / 16).argmax(dim=1) == recipe["y"]).float().mean() > 0.95
    assert torch.equal(fit(tmp_path / "epoch=3.ckpt").weight, expected.weight)
