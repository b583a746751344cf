"""Upper limits on input sizes. Each is far above the size of real data; docs/limits.md lists them."""

_MIB, _GIB = 2**20, 2**30

MAX_COORDINATE = 10**9  # Models compute squared distances in float32.
MAX_BOXES_PER_IMAGE = 10_000  # detections, or labeled pairs
MAX_NAME_LENGTH = 200  # of a class or verb

MAX_FRAMES = 10_000_000
MAX_ENTITIES = 10_000  # of one video
MAX_PARTS = 1_000  # of one entity
MAX_BOXES_PER_VIDEO = 100_000_000

MAX_STEPS = 10_000_000  # of one video, at the model's step rate
MAX_ENTITY_STEPS = 50_000_000  # steps x simultaneous entities
MAX_ATTENTION_WEIGHTS = 250_000_000  # steps x entities x entities, as float32

MAX_LINES = 100_000_000
MAX_LINE_LENGTH = 50_000_000

# Byte limits apply to the decompressed size.
MAX_DOCUMENT_BYTES = 1 * _GIB  # text that is parsed in memory; COCO's largest file is below half of this
MAX_HDF5_ARRAY_BYTES = 1 * _GIB
MAX_MAT_BYTES = 2 * _GIB
MAX_PICKLE_BYTES = 4 * _GIB
MAX_FEATURE_BYTES = 32 * _GIB  # one .npz file or Zarr array
MAX_ARCHIVE_BYTES = 200 * _GIB
MAX_ARCHIVE_MEMBERS = 5_000_000
# Streamed gzip files have no size limit, so decompression bombs are detected by their compression ratio.
MAX_GZIP_RATIO = 200
GZIP_RATIO_EXEMPT_BYTES = 64 * _MIB

MAX_FOLDER_DEPTH = 8

# In a table, a smaller width or height is a misread number, such as 1.920 with a thousands separator.
MIN_IMAGE_SIDE = 10
