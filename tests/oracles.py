"""The features by their definition: transformers' own models in fp32, one context or clip at a time."""

from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
import transformers

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def vector_errors(got, expected, axis=1):
    """Of each vector along `axis`. Where the expected one is zero, ours must be too."""
    assert got.shape == expected.shape
    size = np.linalg.norm(expected, axis=axis)
    assert not np.linalg.norm(got, axis=axis)[size == 0].any()
    return np.linalg.norm(got - expected, axis=axis)[size > 0] / size[size > 0]


def worst_error(got, expected, axis=1):
    return float(vector_errors(got, expected, axis).max())


@contextmanager
def _exactly():
    """By default cuDNN rounds fp32 to TF32."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        yield


def _load(folder, device):
    return transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).to(device)


def _grouped(states, groups):
    return torch.stack([torch.stack([states[i] for i in group]).mean(0) for group in groups]).cpu().numpy()


@_exactly()
def clip_vectors(folder, clip, groups, device="cpu"):
    pixels = ((clip / 255 - MEAN) / STD).permute(0, 3, 1, 2)[None].to(device)
    out = _load(folder, device)(pixels, skip_predictor=True, output_hidden_states=True)
    return _grouped([x[0].mean(0) for x in (*out.hidden_states[:-1], out.last_hidden_state)], groups)


@_exactly()
def sound_vectors(folder, wave, steps, groups, device="cpu"):
    wave = torch.from_numpy(wave)
    mel = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        ((wave - wave.mean()) / (wave.std() + 1e-8)).numpy(), sampling_rate=16000, return_tensors="pt"
    )
    states = _load(folder, device)(mel["input_features"].to(device), output_hidden_states=True).hidden_states
    return _grouped([F.interpolate(x.mT, steps)[0] for x in states], groups)


@_exactly()
def word_vectors(folder, words, contexts, groups, device="cpu"):
    model, tokenizer = _load(folder, device), transformers.AutoTokenizer.from_pretrained(folder)
    vectors = []
    for word, context in zip(words, contexts, strict=True):
        ids, before = (
            tokenizer.encode(text, add_special_tokens=False)
            for text in (context, context[: -len(word)].rstrip())
        )
        out = model(torch.tensor([ids], device=device), output_hidden_states=True)
        owned = max(1, len(ids) - len(before))
        states = (*out.hidden_states[:-1], out.last_hidden_state)
        vectors.append(_grouped([x[0, -owned:].mean(0) for x in states], groups))
    return np.stack(vectors)
