# What `cmake --install` gives. The CMake package and the pkg-config file can be moved with it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The static library carries protobuf-c's objects, so that a program needs no other archive.
if(PROTOBUF_C MATCHES "\\.a$")
    execute_process(COMMAND ${CMAKE_AR} t ${PROTOBUF_C}
        OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[^\n]+\\.o" members "${listing}")
    add_custom_command(OUTPUT ${members}
        COMMAND ${CMAKE_AR} x ${PROTOBUF_C} ${members} DEPENDS ${PROTOBUF_C} VERBATIM)
    target_sources(tombac_static PRIVATE ${members})
else()
    target_link_libraries(tombac_static PRIVATE ${PROTOBUF_C})
    set(private_libraries " -lprotobuf-c")
endif()

set_target_properties(tombac_static PROPERTIES EXPORT_NAME static)
add_library(tombac::tombac ALIAS tombac)
add_library(tombac::static ALIAS tombac_static)

# ExecuTorch's back end is source, which the program that links this target compiles against its
# own ExecuTorch. Being one of the program's objects, its registration is never dropped either.
set(backend ${CMAKE_INSTALL_DATADIR}/tombac/executorch)
add_library(tombac_executorch INTERFACE)
add_library(tombac::executorch ALIAS tombac_executorch)
set_target_properties(tombac_executorch PROPERTIES EXPORT_NAME executorch)
target_sources(tombac_executorch INTERFACE $<INSTALL_INTERFACE:${backend}/backend.cpp>
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/integrations/executorch/backend.cpp>)
target_compile_features(tombac_executorch INTERFACE cxx_std_17)
target_link_libraries(tombac_executorch INTERFACE tombac)
install(TARGETS tombac_executorch EXPORT targets)
install(FILES integrations/executorch/backend.cpp DESTINATION ${backend})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tombac)
install(TARGETS tombac tombac_static tombac_text EXPORT targets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tombac_cli)
install(DIRECTORY include/tombac TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT targets NAMESPACE tombac:: FILE tombacTargets.cmake DESTINATION ${package})
# Every later release runs the programs that were written for an earlier one.
write_basic_package_version_file(tombacConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tombacConfig.cmake ${PROJECT_BINARY_DIR}/tombacConfigVersion.cmake
    DESTINATION ${package})

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tombac.pc.in tombac.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tombac.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
