"""Limits on the contents of a wheel, an image or a native file, well above what real ones need."""

KB = 1024
MB = 1024 * KB
GB = 1024 * MB

# Limits for a wheel. The sizes are unpacked sizes.
MAX_MEMBERS = 250_000
MAX_WHEEL_SIZE = 32 * GB
MAX_MEMBER_SIZE = 4 * GB
MAX_SOURCE_SIZE = 64 * MB
MAX_METADATA_SIZE = 16 * MB
MAX_REQUIREMENTS = 10_000
MAX_PARENTHESES = 100
#: Members may unpack to this many times their packed size, plus an allowance for runs of zeros.
MAX_EXPANSION = 100
ALLOWANCE = 3 * GB
ALLOWANCE_FOR_SOURCES = 64 * MB

#: For the name of a member, a needed library or a symbol version. This is Linux's PATH_MAX.
MAX_NAME_LENGTH = 4096

# Limits for an image in an archive. MAX_EXPANSION, ALLOWANCE and MAX_MEMBER_SIZE hold here too.
MAX_IMAGE_SIZE = 128 * GB
MAX_IMAGE_MEMBERS = 1_000_000
#: For the paths of all members together.
MAX_IMAGE_NAMES = 256 * MB
MAX_LAYERS = 256
MAX_MANIFESTS = 256
MAX_MANIFEST_SIZE = 4 * MB
MAX_EXTENDED_HEADER = 1 * MB
MAX_TAR_PADDING = 16 * MB
MAX_DECODER_MEMORY = 256 * MB
#: The digest of a larger layer is not checked.
MAX_HASHED_LAYER = 32 * MB
#: How much of a compressed image stays in memory: in all, and of one file.
MAX_KEPT_SIZE = 1 * GB
MAX_KEPT_FILE = 256 * MB

# Limits for a native file.
MAX_SEGMENTS = 256
MAX_SECTIONS = 8192
MAX_TAGS = 2048
MAX_VERSIONS = 2048
MAX_SEARCH_FOLDERS = 1024
MAX_SEARCH_PATH = 128 * KB
MAX_SYMBOLS = 4_000_000
MAX_RELOCATIONS = 16_000_000
#: Symbol names that share their bytes may add up to this many times the string table's size.
MAX_NAME_SHARING = 16

# Limits for LIEF on one PE or Mach-O file: a base, and a part that grows with the file.
READER_MEMORY = 1 * GB
READER_MEMORY_PER_BYTE = 16
READER_SECONDS = 5
READER_SECONDS_PER_MB = 0.5
#: The seconds above are processor time. Elapsed time may be this many times as long.
READER_PATIENCE = 10

# Limits for a .pth file: the bytes read of each file, the modules followed and the folders listed.
MAX_PTH_SIZE = 64 * KB
MAX_PTH_MODULES = 16
MAX_PTH_FOLDERS = 256

# Limits for a Python source. Above them, only import lines and mentions of RTLD_GLOBAL are read.
MAX_PARSED_SIZE = 2 * MB
STEPS_PER_MODULE = 50_000
STEPS_PER_BYTE = 4
