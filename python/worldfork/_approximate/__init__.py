"""What the fast approximations and the learned proposals are made of."""
