"""A frozen encoder's features of images, which probes, references and predictions are made from."""
