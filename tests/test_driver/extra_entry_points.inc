// Entry points that only tests and benchmarks call, in the form of driver/entry_points.inc.

SAFECU_ENTRY_POINT(CtxCreate, 3020)
SAFECU_ENTRY_POINT(StreamWaitValue32, 11070)
SAFECU_ENTRY_POINT(EventRecordWithFlags, 11010)
SAFECU_ENTRY_POINT(ModuleGetFunction, 2000)
SAFECU_ENTRY_POINT(StreamBeginCapture, 10010)
SAFECU_ENTRY_POINT(LibraryLoadFromFile, 12000)
SAFECU_ENTRY_POINT(OccupancyMaxPotentialBlockSize, 6050)
SAFECU_ENTRY_POINT(GraphGetEdges, 12030)
