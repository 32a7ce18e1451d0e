"""What a run says about itself: the label, the model card and the report."""
