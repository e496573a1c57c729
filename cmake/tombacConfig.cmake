# Defines tombac::tombac, the shared library, and tombac::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tombacTargets.cmake")
