cmake_minimum_required(VERSION 3.18...3.30)

# Visual Studio's own compiler lacks the vector extensions, but it ships Clang too.
if(CMAKE_GENERATOR MATCHES "Visual Studio" AND NOT CMAKE_GENERATOR_TOOLSET)
  set(CMAKE_GENERATOR_TOOLSET ClangCL)
endif()

project(tabmkit LANGUAGES CXX)

option(TABMKIT_WERROR "Treat warnings as errors" OFF)
option(TABMKIT_EMULATE "Add the AVX-512 kernels' logic in a form that any processor runs" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# On Windows, std::mutex crashes if another package has loaded an older C++ runtime first.
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The native core uses the vector extensions of GCC and Clang.")
endif()

# clang-cl ignores some of GCC's flags and misreads others, unless they have this prefix.
if(CMAKE_CXX_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
  set(flag_prefix /clang:)
endif()

function(add_flags target)
  set(flags -Wall -Wextra -fno-math-errno ${ARGN})
  if(TABMKIT_WERROR)
    list(APPEND flags -Werror)
  endif()
  list(TRANSFORM flags PREPEND "${flag_prefix}")
  target_compile_options(${target} PRIVATE ${flags})
endfunction()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS csrc/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
add_flags(_core)
set_source_files_properties(csrc/bindings.cpp PROPERTIES COMPILE_OPTIONS ${flag_prefix}-O1)
find_package(Threads REQUIRED)
target_link_libraries(_core PRIVATE Threads::Threads)

# Only these objects get an instruction set's flags, so the module loads on any processor.
function(add_kernels name lanes)
  add_library(${name} OBJECT csrc/kernels/kernels.cpp)
  target_compile_definitions(${name} PRIVATE TABMKIT_KERNELS=${name}_kernels TABMKIT_LANES=${lanes})
  add_flags(${name} -ffp-contract=fast ${ARGN})
  target_link_libraries(_core PRIVATE ${name})
endfunction()

add_kernels(baseline 4)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TABMKIT_X86_64)
if(TABMKIT_X86_64)
  set(avx2 -mavx2 -mfma -mbmi -mpopcnt)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  add_kernels(avx2 8 ${avx2} -DTABMKIT_SPARSE -DTABMKIT_FIXED16)
  add_kernels(avx512 16 ${avx512})
  add_kernels(avx512_bf16 16 ${avx512} -mavx512bf16 -DTABMKIT_BFLOAT16)
endif()

if(TABMKIT_EMULATE)
  target_compile_definitions(_core PRIVATE TABMKIT_EMULATE)
  add_kernels(emulated_avx512 16 -O1 -Wno-psabi)
  add_kernels(emulated_avx512_bf16 16 -O1 -Wno-psabi -DTABMKIT_BFLOAT16)
endif()

install(TARGETS _core LIBRARY DESTINATION tabmkit/backends/native)
