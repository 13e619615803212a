# CPack's own scan would make MPI and CUDA requirements, though a backend is loaded only on request. So the .deb
# depends on what the program alone links.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(scratch ${CPACK_PACKAGE_DIRECTORY}/_CPack_Packages/depends)
  file(WRITE ${scratch}/debian/control "")
  execute_process(COMMAND dpkg-shlibdeps -O ${CPACK_SHARDSIM_PROGRAM} WORKING_DIRECTORY ${scratch}
                  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE complaint RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "dpkg-shlibdeps failed: ${complaint}")
  endif()
  string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
endif()
