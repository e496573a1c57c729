# The text library. PCRE2 and utf8proc are linked statically where the system has them so.
file(GLOB text_sources CONFIGURE_DEPENDS *.c)
add_library(tombac_text_objects OBJECT ${text_sources})
target_include_directories(tombac_text_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(tombac_text_objects SYSTEM PRIVATE
    ${XXHASH_INCLUDE} ${PCRE2_INCLUDE} ${UTF8PROC_INCLUDE})
target_link_libraries(tombac_text_objects PUBLIC ${PCRE2} ${UTF8PROC})

add_library(tombac_text SHARED)
target_link_libraries(tombac_text PUBLIC tombac PRIVATE tombac_text_objects)
set_target_properties(tombac_text PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 EXPORT_NAME text
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH $<IF:$<BOOL:${APPLE}>,@loader_path,$ORIGIN>)
target_link_options(tombac_text PRIVATE $<$<NOT:$<BOOL:${APPLE}>>:LINKER:--exclude-libs,ALL>)
add_library(tombac::text ALIAS tombac_text)
