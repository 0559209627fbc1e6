"""In-process models load one at a time."""

import threading

# transformers imports its parts lazily, and its loaders change torch's defaults for the whole process
# while they run. Hold this in the loading thread, around both the imports and the loading.
ONE_AT_A_TIME = threading.Lock()
