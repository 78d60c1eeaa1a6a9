"""Account for every native file of a distribution: can it load, and who needs it if not?"""
