"""transformers and PEFT. What drives user code is in `framework_models/`."""
