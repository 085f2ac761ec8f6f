# The Python extension. pip's build turns it on, and so does scripts/test, which then imports the package from
# build/python.
option(PUMICE_PYTHON "Build the Python extension, which needs nanobind" OFF)
if(NOT PUMICE_PYTHON)
  return()
endif()

file(GLOB nanobind_in_venv ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/nanobind/cmake)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED PATHS ${Python_SITELIB}/nanobind/cmake ${nanobind_in_venv})

file(GLOB binding_sources CONFIGURE_DEPENDS python/native/*.cpp src/tensorrt/shared/*.cpp)
nanobind_add_module(pumice_python NB_SUPPRESS_WARNINGS NB_DOMAIN pumice PROTECT_STACK NOMINSIZE
                    ${binding_sources})
target_link_libraries(pumice_python PRIVATE pumice_tools)
# The bindings only pass arguments on, and compile in half the time.
target_compile_options(pumice_python PRIVATE -Og)
target_link_options(pumice_python PRIVATE LINKER:--exclude-libs,ALL)
get_target_property(binding_libraries pumice_python LINK_LIBRARIES)
list(FILTER binding_libraries INCLUDE REGEX "^nanobind")
target_compile_options(${binding_libraries} PRIVATE -w)

set(python_package ${PROJECT_BINARY_DIR}/python/pumice)
set_target_properties(pumice_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${python_package})
if(TARGET pumice_cpu)
  add_dependencies(pumice_python pumice_cpu)
endif()

if(SKBUILD)
  set_target_properties(pumice_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS pumice_python DESTINATION . COMPONENT python)
else()
  set_target_properties(pumice_python PROPERTIES INSTALL_RPATH $ORIGIN/../..)
  file(MAKE_DIRECTORY ${python_package})
  file(GLOB python_sources CONFIGURE_DEPENDS python/pumice/*)
  list(FILTER python_sources EXCLUDE REGEX "__pycache__$")
  foreach(source ${python_sources})
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${python_package}/${name} SYMBOLIC)
  endforeach()
endif()
