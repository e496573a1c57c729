# One file holds the libraries and the bridge, and suits every CPython from 3.10 on.
# It is a shared library rather than a module, so that plug-ins can link to it.
add_library(tombac_python SHARED bridge/bridge.c bridge/dlpack.c bridge/recording.c
    $<TARGET_OBJECTS:tombac_objects>)
target_include_directories(tombac_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tombac_python PRIVATE tombac_text_objects tombac_static Python::Module)
target_link_options(tombac_python PRIVATE $<$<NOT:$<BOOL:${APPLE}>>:LINKER:--exclude-libs,ALL>)
set_target_properties(tombac_python PROPERTIES PREFIX "" OUTPUT_NAME _bridge SUFFIX .abi3.so)

# What ctypes must know of the C API is generated from the headers.
if(SKBUILD)
    set(declarations ${CMAKE_CURRENT_BINARY_DIR}/_declarations.py)
else()
    set(declarations ${CMAKE_CURRENT_SOURCE_DIR}/tombac/_declarations.py)
endif()
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tombac/*.h)
set(generator ${PROJECT_SOURCE_DIR}/scripts/declare_api.py)
add_custom_command(OUTPUT ${declarations}
    COMMAND Python::Interpreter ${generator} ${declarations} ${headers}
    DEPENDS ${generator} ${headers}
    VERBATIM)
target_sources(tombac_python PRIVATE ${declarations})

# tombac.executorch compiles this where it runs, so the package carries it and the headers.
set(executorch_backend ${PROJECT_SOURCE_DIR}/integrations/executorch/backend.cpp)

if(SKBUILD)
    install(TARGETS tombac_python DESTINATION tombac COMPONENT python)
    install(FILES ${declarations} DESTINATION tombac COMPONENT python)
    install(TARGETS tombac_cli DESTINATION tombac/bin COMPONENT python)
    install(FILES ${executorch_backend} DESTINATION tombac/executorch/native COMPONENT python)
    install(DIRECTORY ../include/tombac DESTINATION tombac/executorch/native COMPONENT python)
else()
    # Beside the sources, so that the checkout's python/ folder can be imported as it is.
    set_target_properties(tombac_python PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/tombac)
    set(native ${CMAKE_CURRENT_SOURCE_DIR}/tombac/executorch/native)
    file(MAKE_DIRECTORY ${native})
    file(CREATE_LINK ${executorch_backend} ${native}/backend.cpp SYMBOLIC)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/tombac ${native}/tombac SYMBOLIC)
endif()
