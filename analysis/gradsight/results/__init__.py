"""Plain data that front ends render: findings, explanations and flows, and how a request fails."""
