# Runs as a wheel is installed into its staging folder. It copies in each library that ours load, but for those
# that every Linux has, with the licence that the distribution gives for it.
set(prefix $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
file(GLOB ours ${prefix}/lib/libpumice*.so ${prefix}/_native*.so ${prefix}/bin/*)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${ours} RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^lib(c|m|mvec|dl|rt|pthread|stdc\\+\\+|gcc_s)\\." "^ld-linux" "^libpumice")

foreach(library ${needed})
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(COPY_FILE ${real} ${prefix}/lib/${name})

  cmake_path(GET real FILENAME real_name)
  execute_process(COMMAND dpkg-query --search */${real_name} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:, ]+" package "${owner}")
  if(package AND EXISTS /usr/share/doc/${package}/copyright)
    file(MAKE_DIRECTORY ${prefix}/share/doc/${package})
    file(COPY_FILE /usr/share/doc/${package}/copyright ${prefix}/share/doc/${package}/copyright)
  else()
    message(WARNING "No licence was found for ${name}. Add it before you pass this wheel on.")
  endif()
endforeach()
