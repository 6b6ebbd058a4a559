from tribe import Provenance


def test_a_difference_keeps_the_backbones_that_both_share_and_the_mark_of_fp8():
    a = Provenance(extractors={"audio": "w2v in fp16", "video": "vjepa in fp16", "words": "a.tsv"})
    b = Provenance(extractors={"audio": "w2v in fp16", "video": "vjepa in fp8", "words": "b.tsv"})
    assert a.minus(b).extractors == {"audio": "w2v in fp16", "video": "vjepa in fp8"}
    assert a.minus(Provenance()).extractors is None
