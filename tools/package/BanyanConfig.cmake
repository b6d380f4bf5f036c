# find_package(Banyan) gives the library Banyan::banyan and the command Banyan::cli.
get_filename_component(_banyan_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Banyan::banyan)
  add_library(Banyan::banyan SHARED IMPORTED)
  set_target_properties(Banyan::banyan PROPERTIES
    IMPORTED_LOCATION "${_banyan_prefix}/lib/libbanyan.so.1"
    IMPORTED_SONAME libbanyan.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_banyan_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_17)
  add_executable(Banyan::cli IMPORTED)
  set_target_properties(Banyan::cli PROPERTIES IMPORTED_LOCATION "${_banyan_prefix}/bin/banyan")
endif()
unset(_banyan_prefix)
