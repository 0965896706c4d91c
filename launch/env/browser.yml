# The browser that tests/launch/test_report_browser.py drives, and the Python that runs that test.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - firefox=157.*
  - geckodriver=0.37.*
  # Firefox loads these, but its package doesn't require them.
  - gtk3=3.*
  - alsa-lib=1.*
  - dbus=1.*
  - python=3.13.*
  - pytest=9.1.*
  - selenium=4.*
