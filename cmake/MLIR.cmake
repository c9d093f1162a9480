# Finds MLIR 22, makes it link statically, and defines the helpers that build on it.
find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Octile needs MLIR 22, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}")
endif()

# Debian's MLIR archives name the shared libLLVM, and its LLVMSupport names libz3. Octile runs on
# hosts that have neither, so both are pointed at what is really needed.
add_library(octile_llvm_static INTERFACE)
target_link_libraries(octile_llvm_static INTERFACE LLVMNVPTXCodeGen LLVMPasses LLVMFrontendOpenMP)
foreach(archive IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(needs ${archive} INTERFACE_LINK_LIBRARIES)
  if(needs)
    list(TRANSFORM needs REPLACE "^LLVM$" octile_llvm_static)
    set_target_properties(${archive} PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
  endif()
endforeach()
# A manylinux host has zlib, but it need not have zstd.
find_library(OCTILE_ZSTD NAMES libzstd.a zstd REQUIRED)
set_target_properties(LLVMSupport PROPERTIES
  INTERFACE_LINK_LIBRARIES "LLVMDemangle;-l:libz.so.1;${OCTILE_ZSTD}")

# A kernel's compile time is spent in MLIR's own archives, so code that only builds IR gains nothing
# above -O1.
add_library(octile_mlir_flags INTERFACE)
target_include_directories(octile_mlir_flags SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(octile_mlir_flags INTERFACE $<$<CONFIG:Release>:-O1>)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 20)
  target_compile_options(octile_mlir_flags INTERFACE
    --warning-suppression-mappings=${CMAKE_CURRENT_LIST_DIR}/IgnoredWarnings.txt)
endif()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(octile_precompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(octile_precompiled PRIVATE octile_mlir_flags)
target_precompile_headers(octile_precompiled PRIVATE
  <llvm/ADT/MapVector.h>
  <llvm/ADT/TypeSwitch.h>
  <llvm/Support/FormatVariadic.h>
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h>
  <mlir/IR/Matchers.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>)

# Every TableGen output is made before any code that uses MLIR is compiled.
add_custom_target(octile_tablegen)

# octile_use_mlir(TARGET): compiles TARGET against MLIR with the shared precompiled header.
function(octile_use_mlir target)
  target_link_libraries(${target} PUBLIC octile_mlir_flags)
  target_precompile_headers(${target} REUSE_FROM octile_precompiled)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
  # The header is precompiled with -fPIC, and a program would otherwise get -fPIE.
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
  add_dependencies(${target} octile_tablegen)
endfunction()

# octile_mlir_library(NAME SOURCES... LINK LIBRARIES...): a static library of MLIR code.
function(octile_mlir_library name)
  cmake_parse_arguments(arg "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${arg_LINK})
  octile_use_mlir(${name})
endfunction()

# octile_tablegen(SOURCE OUTPUT FLAGS...): runs mlir-tblgen. Paths are relative to the caller.
function(octile_tablegen source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${source}
    DEPFILE ${path}.d)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_BINARY_DIR} OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${path})
  add_dependencies(octile_tablegen ${name})
endfunction()

# octile_dialect(STEM NAME): generates STEM{Dialect,Enums,Attrs,Types,Ops}.{h,cpp}.inc from STEM.td.
function(octile_dialect stem name)
  set(kinds decls defs)
  set(suffixes h.inc cpp.inc)
  foreach(kind suffix IN ZIP_LISTS kinds suffixes)
    octile_tablegen(${stem}.td ${stem}Dialect.${suffix} -gen-dialect-${kind} -dialect=${name})
    octile_tablegen(${stem}.td ${stem}Attrs.${suffix} -gen-attrdef-${kind} -attrdefs-dialect=${name})
    octile_tablegen(${stem}.td ${stem}Types.${suffix} -gen-typedef-${kind} -typedefs-dialect=${name})
    octile_tablegen(${stem}.td ${stem}Ops.${suffix} -gen-op-${kind})
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${stem}Enums.td)
      octile_tablegen(${stem}Enums.td ${stem}Enums.${suffix} -gen-enum-${kind})
    endif()
  endforeach()
endfunction()
