file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(tombac_cli ${cli_sources})
target_include_directories(tombac_cli SYSTEM PRIVATE ${STB_INCLUDE} ${JANSSON_INCLUDE} ${MINIZIP_INCLUDE})
target_link_libraries(tombac_cli PRIVATE tombac_text_objects tombac_static ${JANSSON} ${MINIZIP} ${ZLIB} m)
set_target_properties(tombac_cli PROPERTIES
    OUTPUT_NAME tombac RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
