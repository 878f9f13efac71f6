"""Figures from Chughtai, Chan and Nanda (2023), to show ours beside."""

S5_RUNS = 50
S5_KEY_COUNTS = {
    "sign": 49,
    "standard": 49,
    "standard_sign": 17,
    "[2,2,1]": 18,
    "[3,2]": 10,
    "[3,1,1]": 0,
}
"""In how many of the paper's 50 S5 MLPs each irrep is key."""
