# One library for each instruction set; wam_ros/core/native.py picks among them at run time.
cmake_minimum_required(VERSION 3.16)
project(wam_kernels C)
find_package(OpenMP REQUIRED COMPONENTS C)
set(WAM_KERNEL_DESTINATION "wam_ros/core/lib" CACHE STRING "Where the kernel libraries are installed")
file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*.c")

# Each library carries its functions' prototypes, against which Python checks every call.
set(prototypes "")
foreach(source ${sources})
  file(READ ${source} text)
  string(REGEX MATCHALL "(void|int) wam_[a-z0-9_]+\\([^{;]*\\) {" found "${text}")
  list(APPEND prototypes ${found})
endforeach()
string(REPLACE "\n" " " prototypes "${prototypes}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/prototypes.c "const char *wam_prototypes = \"${prototypes}\";\n")
list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/prototypes.c)

function(add_kernels variant)
  set(target wam_kernels_${variant})
  add_library(${target} MODULE ${sources})
  # No -ffast-math: it would undo the rounding trick in vexp2 and change the process's floating-point mode.
  target_compile_options(${target} PRIVATE
    -O3 -std=gnu11 -Wall -Werror=return-type -ffp-contract=fast -fno-math-errno -fno-trapping-math
    -fno-strict-aliasing ${ARGN})
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_C m)
  install(TARGETS ${target} LIBRARY DESTINATION "${WAM_KERNEL_DESTINATION}")
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mtune=haswell)
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mtune=skylake-avx512 -mprefer-vector-width=512)
endif()
