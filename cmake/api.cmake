# What every front end goes through, and the reports. nlohmann-json is used as headers only.
find_package(nlohmann_json REQUIRED)

add_library(pumice_api OBJECT)
pumice_sources(pumice_api src/api src/report src/frontend src/frontend/advice)
target_link_libraries(pumice_api PUBLIC pumice_runtime PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(pumice_compiler PRIVATE pumice_api)

file(READ src/report/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/report/page.html)
file(CONFIGURE OUTPUT generated/report/page.h @ONLY CONTENT
     "#include <string_view>\nconstexpr std::string_view kExplainPage = R\"page(@page@)page\";\n")
target_include_directories(pumice_api PRIVATE ${PROJECT_BINARY_DIR}/generated/report)

# Nothing in these is hot, and they compile in half the time.
target_compile_options(pumice_api PRIVATE -Og)
# Optimising this takes longer than the rest together, and gains nothing.
set_source_files_properties(src/report/json.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
