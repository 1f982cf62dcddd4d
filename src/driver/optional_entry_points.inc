// The entry points that are newer than CUDA 12.4, in the form of entry_points.inc. Each is null
// where the driver lacks it. newer_types.hpp declares their types for older headers.

SAFECU_ENTRY_POINT(GreenCtxStreamCreate, 12050)
SAFECU_ENTRY_POINT(MemcpyBatchAsync, 13000)
SAFECU_ENTRY_POINT(MemPrefetchBatchAsync, 13000)
SAFECU_ENTRY_POINT(MemDiscardBatchAsync, 13000)
SAFECU_ENTRY_POINT(MemDiscardAndPrefetchBatchAsync, 13000)
