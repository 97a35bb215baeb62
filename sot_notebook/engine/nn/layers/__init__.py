"""The built-in layers. Each `forward` only reads attributes and calls graph ops or layers."""
