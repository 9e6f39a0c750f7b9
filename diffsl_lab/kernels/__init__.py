"""The loop IR: lowering to it, differentiating it, and interpreting it."""
