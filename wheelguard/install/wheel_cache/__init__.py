"""Keep what a scan needs of each wheel, so that a later scan need not download the wheel.

Each wheel has one folder, which is named after a hash of the wheel and of the code that has read
it. The folder holds only data, with no path of this machine, so it can be moved to another.
"""
