"""Corrects one word for each line of stdin, by a vocabulary that is loaded only once."""
import difflib
import keyword
import os
import sys

vocabulary = keyword.kwlist  # a model would be loaded here

for line in sys.stdin:
    word = line.strip()
    best = difflib.get_close_matches(word, vocabulary, n=1, cutoff=0)[0]
    print(f"{word} may be {best}")
    score = difflib.SequenceMatcher(None, word, best).ratio()
    print(os.environ["PILOTFS_END"], 0, f"best={best}", f"score={score:.2f}", flush=True)
