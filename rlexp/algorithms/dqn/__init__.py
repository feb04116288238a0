"""Deep Q-learning (Mnih et al., 2015) with double targets, dueling streams and n-step returns."""
