// The part of entry_points.inc for arrays, texture objects and surface objects.

SAFECU_ENTRY_POINT(Array3DCreate, 3020)
SAFECU_ENTRY_POINT(ArrayDestroy, 2000)
SAFECU_ENTRY_POINT(MipmappedArrayCreate, 5000)
SAFECU_ENTRY_POINT(MipmappedArrayGetLevel, 5000)
SAFECU_ENTRY_POINT(MipmappedArrayDestroy, 5000)
SAFECU_ENTRY_POINT(TexObjectCreate, 5000)
SAFECU_ENTRY_POINT(TexObjectDestroy, 5000)
SAFECU_ENTRY_POINT(SurfObjectCreate, 5000)
SAFECU_ENTRY_POINT(SurfObjectDestroy, 5000)
SAFECU_ENTRY_POINT(DeviceGetTexture1DLinearMaxWidth, 11010)
