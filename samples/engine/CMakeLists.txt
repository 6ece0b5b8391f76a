cmake_minimum_required(VERSION 3.20)
project(engine C CXX)
find_package(Vulkan REQUIRED)
find_program(GLSLANG glslangValidator REQUIRED)
set(PYTHON python3 CACHE STRING "A Python that has vkcuda and its onnx extra. Only the build needs it.")
set(MODEL "" CACHE FILEPATH "The upscaler.onnx that samples.onnx_upscaler wrote")

add_custom_command(OUTPUT upscaler.c upscaler.h upscaler.bin vkcuda_runtime.c vkcuda_runtime.h DEPENDS ${MODEL}
                   COMMAND ${PYTHON} -m gpu export ${MODEL} --shape low=1,3,180,320 --c upscaler VERBATIM)
set(SCENE ${PROJECT_SOURCE_DIR}/../code/rings.comp)
add_custom_command(OUTPUT rings.h DEPENDS ${SCENE} COMMAND ${GLSLANG} -V --vn RINGS -o rings.h ${SCENE} VERBATIM)

add_executable(engine main.cpp rings.h upscaler.c vkcuda_runtime.c)
target_compile_features(engine PRIVATE cxx_std_20)
target_include_directories(engine PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(engine PRIVATE Vulkan::Vulkan)
