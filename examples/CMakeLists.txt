# Builds inside tombac's own tree, or by itself against an installed tombac.
cmake_minimum_required(VERSION 3.20)
project(tombac_examples C)
if(NOT TARGET tombac::tombac)
    find_package(tombac 0.1 REQUIRED)
endif()

add_executable(run_onnx run_onnx.c)
target_link_libraries(run_onnx PRIVATE tombac::tombac)

add_executable(conv_relu conv_relu.c)
target_link_libraries(conv_relu PRIVATE tombac::static)

foreach(name one_op open_shapes prepared_conv state)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE tombac::tombac)
endforeach()

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE tombac::text)
