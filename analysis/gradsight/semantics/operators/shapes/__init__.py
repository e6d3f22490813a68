"""Result shapes. Rank matters most, since it decides whether a tensor is a scalar."""
