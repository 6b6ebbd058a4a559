"""One extractor per modality. A job knows the stimulus and the cache; an encoder knows the model."""
