"""Write the trial's `dialogue` suite with only two conditions: single wrong words, and wrong translations."""

import argparse
import random
import sys
from pathlib import Path

from timing import SHARED

sys.path.insert(0, str(SHARED / "trial"))
import dialogue

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--limit", type=int, required=True)
    arguments = parser.parse_args()
    dialogue.SCHEDULE = [each for each in dialogue.SCHEDULE if each[0] in ("one_word", "subtitled")]
    dialogue.write(SHARED / "data" / "dialogue", arguments.out, random.Random(arguments.seed), arguments.limit)
