# Each fuzz_*.c is one libFuzzer program. `make fuzz` gives the flags that they need.
file(GLOB programs CONFIGURE_DEPENDS fuzz_*.c)
foreach(program IN LISTS programs)
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${program})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${name} PRIVATE tombac_static)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
