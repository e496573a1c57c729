# Script mode: writes the files of DIRECTORY into the C file OUTPUT, as the table of embedded.h.
file(GLOB names RELATIVE "${DIRECTORY}" "${DIRECTORY}/*")
set(arrays "")
set(rows "")
foreach(name IN LISTS names)
    file(READ "${DIRECTORY}/${name}" hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(MAKE_C_IDENTIFIER "${name}" symbol)
    string(APPEND arrays "static const unsigned char ${symbol}[] = {${bytes}0};\n")
    string(APPEND rows "    {\"${name}\", (const char *)${symbol}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"gpu/embedded.h\"\n${arrays}"
    "const tbi_embedded_file tbi_embedded_files[] = {\n${rows}    {0, 0}};\n")
