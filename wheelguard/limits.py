"""How much a wheel or a native file may hold. Each limit is well above what real ones bring."""

MB, GB = 1 << 20, 1 << 30

# A wheel. The sizes are those of its members once unpacked.
MOST_MEMBERS = 250_000
LARGEST_WHEEL = 32 * GB
LARGEST_MEMBER = 4 * GB
LARGEST_SOURCE = 64 * MB
LARGEST_METADATA = 16 * MB
MOST_REQUIREMENTS = 10_000
MOST_PARENTHESES = 100
#: Members may grow by this factor, and by an allowance on top, since zeros pack a thousandfold.
MOST_EXPANSION = 100
ALLOWANCE = 3 * GB
ALLOWANCE_FOR_SOURCES = 64 * MB

#: In bytes, of a member, a needed library or a symbol version. Linux takes no longer path.
LONGEST_NAME = 4096

# A native file.
MOST_SEGMENTS = 256
MOST_TAGS = 2048
MOST_VERSIONS = 2048
MOST_SEARCH_FOLDERS = 1024
LONGEST_SEARCH_PATH = 128 << 10
MOST_SYMBOLS = 4_000_000
MOST_RELOCATIONS = 16_000_000
#: A name may be the end of another. Those that are may take this many times the string table.
MOST_NAME_SHARING = 16

# A Python source. Beyond these, only its import lines and its mentions of RTLD_GLOBAL are read.
LARGEST_PARSED = 2 * MB
STEPS_FOR_A_MODULE = 50_000
STEPS_FOR_A_BYTE = 4
