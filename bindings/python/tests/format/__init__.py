"""A second reader of checkpoints, and the golden files that pin version 1.

The reader follows format-spec/checkpoint.md alone. It must never import blockd or borrow from its
codec, or it would no longer show that the specification is enough.
"""
