"""What a run says about itself: counts, metrics and advice."""
