"""examples/gpt2.py, with the published weights, against Hugging Face's transformers."""

import unittest

import gpt2
import kinema
import torch
from transformers import GPT2LMHeadModel

NAME = "openai-community/gpt2"
TEXT = (
    "The keeper of the lighthouse counted nineteen steps to the lamp, and nineteen down again, until the night in "
    "March when the stairs held twenty and the sea had gone somewhere else."
)


class Gpt2(unittest.TestCase):
    def setUp(self):
        self.model, tokenizer = gpt2.load(NAME)
        self.tokens = tokenizer.encode(TEXT).ids

    def test_logits_gradients_and_greedy_text_match_transformers(self):
        reference = GPT2LMHeadModel.from_pretrained(NAME, dtype=torch.float32).eval()
        batch = torch.tensor([self.tokens[:16], self.tokens[16:32]])
        want = reference(batch, labels=batch)
        want.loss.backward()
        logits = torch.from_dlpack(self.model(kinema.from_dlpack(batch)).detach())
        logit_error = float((logits - want.logits.detach()).abs().max())
        self.assertLess(logit_error, 1e-3)

        self.model.loss(kinema.from_dlpack(batch)).backward()
        errors = {}
        for name, parameter in self.model.named_parameters():
            got = torch.from_dlpack(gpt2.as_published(name, parameter.grad))
            gradient = reference.transformer.get_parameter(name).grad
            errors[name] = float((got - gradient).abs().max() / gradient.abs().max())
            self.assertLess(errors[name], 1e-3, name)
        self.assertEqual(len(errors), len(list(reference.parameters())))
        print(
            f"logits within {logit_error:.1e}, and each gradient within {max(errors.values()):.1e} of its largest entry"
        )

        greedy = reference.generate(batch[:1, :6], max_new_tokens=8, do_sample=False)[0].tolist()
        self.assertEqual(gpt2.generate(self.model, self.tokens[:6], 8, temperature=0), greedy)

    def test_fine_tuning_learns_a_sentence(self):
        prompt, sentence = self.tokens[:4], self.tokens[:16]
        self.assertNotEqual(gpt2.generate(self.model, prompt, 12, temperature=0), sentence)
        gpt2.fine_tune(self.model, sentence, steps=10, batch=2, lr=2e-4)
        self.assertEqual(gpt2.generate(self.model, prompt, 12, temperature=0), sentence)


if __name__ == "__main__":
    unittest.main()
