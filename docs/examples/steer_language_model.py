"""Steers distilgpt2 to continue a prompt with no letter e, under a budget of tokens.

    pip install "worldfork[transformers]"
    python steer_language_model.py --prompt "My day was" --avoid e --length 12 --tokens 400

Each step samples one token from the unchanged language model, with one forward pass for all
particles. The target is the model's own distribution, given that the constraint holds.
"""

import argparse
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import worldfork as wf


class Text(NamedTuple):
    tokens: tuple[int, ...] = ()
    row: int = 0  # of the key-value cache, which holds all but the last token


class Writer:
    """Continues one prompt. All the texts of a call have the same length."""

    def __init__(self, name, prompt):
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.network = AutoModelForCausalLM.from_pretrained(name).eval()
        self.prompt = self.tokenizer(prompt, return_tensors="pt").input_ids
        self.cache = None

    @wf.batched
    @torch.inference_mode()
    def extend(self, texts, uniforms):
        """Adds a token to each text, by inverting the distribution at its uniform number."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}  # forks share a row
        if texts[0].tokens:
            self.cache.reorder_cache(torch.tensor([text.row for text in rows]))
            inputs = torch.tensor([text.tokens[-1:] for text in rows])
        else:
            self.cache, inputs = None, self.prompt
        output = self.network(inputs, cache=self.cache, use_cache=True, logits_to_keep=1)
        self.cache = output.cache
        totals = output.logits[:, -1].softmax(-1).cumsum(-1)
        extended = []
        for text, uniform in zip(texts, uniforms, strict=True):
            total = totals[rows[text]]
            token = int(torch.searchsorted(total, uniform * total[-1]))
            extended.append(Text((*text.tokens, token), rows[text]))
        return extended

    def step(self, text):
        wf.spend(tokens=1)
        return self.extend(text, wf.rng().random())

    def decode(self, tokens):
        return self.tokenizer.decode(list(tokens))


def load(prompt, name="distilbert/distilgpt2"):
    return wf.shared(Writer(name, prompt))


def without(writer, letters):
    """Whether a text's last token goes on with the line, and has none of `letters`."""
    banned = {*letters.lower(), "\n", "|"}  # the end of a document is written <|endoftext|>
    return lambda text: banned.isdisjoint(writer.decode(text.tokens[-1:]).lower())


def write(writer, allowed, length, tokens, **options):
    """Texts of `length` tokens that are `allowed` at each step, for at most `tokens` in all."""
    return wf.steer(
        writer.step,
        Text(),
        value=allowed,
        reward=lambda text: 0.0 if allowed(text) else -float("inf"),
        max_steps=length,
        particles=tokens // length,
        budget={"tokens": tokens},
        resample_threshold=1,
        **options,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--prompt", default="My day was")
    parser.add_argument("--avoid", default="e", help="letters that the text must not use")
    parser.add_argument("--length", type=int, default=8, help="tokens in the text")
    parser.add_argument("--tokens", type=int, default=128, help="the budget")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()

    writer = load(given.prompt)
    post = write(writer, without(writer, given.avoid), given.length, given.tokens, seed=given.seed)
    print(f"log probability of the constraint: {post.log_evidence:.2f}")
    print(f"tokens spent: {post.stats['spent_tokens']:.0f} of {given.tokens}")
    for text in dict.fromkeys(post.resample(5, seed=given.seed).returns):
        print(given.prompt + writer.decode(text.tokens))


if __name__ == "__main__":
    main()
