"""The language-model example. It needs the `transformers` extra, and downloads distilgpt2."""

import runpy
from pathlib import Path

import pytest

import worldfork as wf

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "steer_language_model.py"


def test_steered_texts_meet_the_constraint_in_one_cached_pass_a_step():
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLE))
    writer = example["load"]("My day was")
    passes = []
    hook = writer.network.register_forward_hook(
        lambda _, inputs, output: passes.append((inputs[0].shape[1], output.logits[:, -1]))
    )
    allowed = example["without"](writer, "e")
    post = example["write"](writer, allowed, 4, 24, seed=1)
    hook.remove()

    assert [width for width, _ in passes] == [writer.prompt.shape[1], 1, 1, 1]
    assert post.stats["spent_tokens"] == 24
    for text in set(post.resample(seed=1).returns):
        assert "e" not in writer.decode(text.tokens).lower()
        whole = torch.tensor([[*writer.prompt[0], *text.tokens[:-1]]])
        with torch.inference_mode():
            uncached = writer.network(whole, logits_to_keep=1).logits[0, -1]
        assert torch.allclose(passes[-1][1][text.row], uncached, atol=1e-2)
    with pytest.raises(wf.BudgetError):
        wf.steer(writer.step, example["Text"](), particles=2, budget={"tokens": 1})
