cmake_minimum_required(VERSION 3.21)
set(CMAKE_NINJA_FORCE_RESPONSE_FILE ON)
project(core LANGUAGES HIP CXX)

foreach(factor 2 3)
  configure_file(scale.hip.in scale_${factor}.hip @ONLY)
  list(APPEND kernels ${CMAKE_CURRENT_BINARY_DIR}/scale_${factor}.hip)
endforeach()
add_custom_command(OUTPUT answer.h COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/answer.h.in answer.h)

add_library(core SHARED core.cpp answer.h ${kernels})
target_include_directories(core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Also for core.cpp, so only HIP's clang will do for CXX.
target_compile_options(core PRIVATE --offload-arch=${CMAKE_HIP_ARCHITECTURES})
install(TARGETS core DESTINATION .)
