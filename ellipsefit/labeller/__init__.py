"""The browser page for labeling images and teaching a model, and its server."""
