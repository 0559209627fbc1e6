"""A toy world of coloured shapes, served in real wire formats, for trying imageloop with no model."""

NOTE = "This is the sandbox: a toy draws shapes and judges them. No real model was used for that."
