import pytest

from tribe.model import _one_callback, open_catalogue
from tribe.network.runtime import Runtime
from tribe.stimuli import opened
from tribe.stimuli.cache import Cache
from tribe.stimuli.extraction import Extractor


@pytest.fixture
def extract():
    """One modality in fp32, with the published settings and without a network."""

    def extract(path, modality, model=None):
        catalogue = open_catalogue("untrained", {modality: model})
        extractor = Extractor(catalogue, Runtime.choose("auto", "auto", "fp32"), Cache(None))
        return extractor.extract(opened(path, [modality]), _one_callback(None))

    return extract


@pytest.fixture
def counted(monkeypatch):
    """Gives a list that grows with each call of an encoder."""

    def count(encoder, method="__call__"):
        calls, call = [], getattr(encoder, method)
        monkeypatch.setattr(
            encoder, method, lambda *given, **named: calls.append(given) or call(*given, **named)
        )
        return calls

    return count
