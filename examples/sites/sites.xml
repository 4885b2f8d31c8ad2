<?xml version="1.0" encoding="UTF-8"?>
<!-- Swift's site catalogue, as it is: each pool becomes a site file. -->
<config>
  <pool handle="cluster">
    <execution provider="coaster" jobmanager="local:pbs" url="none"/>
    <profile namespace="globus" key="queue">batch</profile>
    <profile namespace="globus" key="slots">4</profile>
    <profile namespace="globus" key="nodeGranularity">10</profile>
    <profile namespace="globus" key="workersPerNode">2</profile>
    <profile namespace="globus" key="maxTime">3600</profile>
    <profile namespace="karajan" key="jobThrottle">2.55</profile>
    <profile namespace="karajan" key="initialScore">10000</profile>
    <workdirectory>{env.HOME}/swiftwork</workdirectory>
  </pool>
</config>
