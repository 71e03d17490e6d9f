"""Steering a registration by guide points, guide contours, and structures that are rigid or ignored."""
